import json
import random
from decimal import Decimal

import pytest
import yaml

from perdure_operator.cli import documents

ORDER = {"name": "Zoë", "lines": [1, 2.5]}
TYPED = {
    "World": '"World"',
    "Order #5": '"Order #5"',
    "@home": '"@home"',
    "": '""',
    "42": "42",
    '"42"': '"42"',
    "01234": '"01234"',
    "true": "true",
    "NaN": '"NaN"',
    "[1, two]": '[1,"two"]',
    '{"price": 28.990000000000000001, "n": 123456789012345678901234567890}': None,
    "{country: NO, zip: 01234, at: 12:30, day: 2027-01-04, phone: +49151}": (
        '{"country":"NO","zip":"01234","at":"12:30","day":"2027-01-04","phone":"+49151"}'
    ),
    "1: a\non: True\nnone:\nsize: 1e3": '{"1":"a","on":true,"none":null,"size":1E+3}',
    "a: &a {x: 1, y: 2}\nb: {<<: *a, y: !!str 3}": '{"a":{"x":1,"y":2},"b":{"x":1,"y":"3"}}',
    "# An order\n---\na: 1\n---\n": '{"a":1}',
}
BOMB = f"a0: &a0 [{'x' * 1000}]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
REFUSED = {
    '{"a": tru}': "line 1, column 7",
    '{"a": 1,}': "line 1",
    "{“a”: 1}": "double quotes",
    '{"a": 1, "a": 2}': "twice",
    "a: 1\na: 2": "twice",
    '{"a": NaN}': "no number NaN",
    "{a:1}": "a colon needs a space",
    "{price: 28,99}": "'99' has no value",
    "a: 1\n\tb: 2": "line 2",
    "a: 1\n---\nb: 2": "2 documents",
    "# nothing\n": "empty",
    "a: !!python/object/apply:os.getcwd []": "tag",
    "a: &a [*a]": "holds itself",
    "[" * 5000: "nested too deeply|maximum nesting depth",  # Whichever parser reaches its limit first.
    "a: " + "[" * 50_000: "nest",
    BOMB: "stands for more than",
}


@pytest.mark.parametrize(("text", "payload"), TYPED.items())
def test_what_is_typed_keeps_its_value(text, payload):
    assert documents.to_json(documents.read_typed(text)).decode() == (payload or text.replace(" ", ""))


@pytest.mark.parametrize(("text", "words"), REFUSED.items(), ids=[text[:20] for text in REFUSED])
def test_what_could_be_misread_is_refused(text, words):
    with pytest.raises(documents.BadDocument, match=words):
        documents.read_typed(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("suffix", "text"), [("JSON", json.dumps(ORDER, indent="\t")), ("yml", yaml.dump(ORDER))])
async def test_files_and_stdin_are_read_as_windows_saves_them(perdure, tmp_path, encoding, suffix, text):
    (file := tmp_path / f"order.{suffix}").write_text(text.replace("\\u00eb", "ë"), encoding, newline="\r\n")
    await perdure("start Echo -q q --id e -f - -f", file, stdin=file.read_bytes())
    assert (await perdure.json("describe e"))["input"] == [ORDER, ORDER]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [("a.yaml", "name: Zoë\n".encode("cp1252"), "Save it as UTF-8"), ("a.json", b"[1 2]", "line 1, column 4")],
)
async def test_a_bad_file_is_named(perdure, tmp_path, name, data, words):
    (file := tmp_path / name).write_bytes(data)
    error = await perdure.error("start Echo -q q -f", file)
    assert name in error
    assert words in error


def test_what_is_written_reads_back_the_same():
    rng = random.Random(8)
    pieces = [
        "NO",
        "1e3",
        "0x1F",
        "null",
        "~",
        " ",
        "\n",
        "\t",
        "\x1b",
        "\x85",
        "\u2028",
        "é",
        "#",
        ": ",
        "'",
        '"',
        "-",
    ]
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 4)))
        value = {text: [text, Decimal("1E+3"), Decimal("0.10"), 2**70]}
        for written in (documents.as_yaml(value), documents.as_json(value)):
            assert documents.read(written + "\n") == value
        assert yaml.safe_load(documents.as_yaml(value)) == {text: [text, 1000.0, 0.1, 2**70]}
