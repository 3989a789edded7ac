from bench.measuring import Metric
from bench.report import Table, write_into

PAGE = "<!-- orders -->\n<!-- end -->\n\n## Lists\n\n<!-- lists -->\n<!-- end -->\n"


def test_a_table_replaces_its_own_place_and_nothing_else(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    for milliseconds in (7, 5):
        table = Table()
        table.add(Metric("One run alone", "ms"), "temporal", 50)
        table.add(Metric("One run alone", "ms"), "sqlite", milliseconds)
        write_into(page, "orders", table)
        assert page.read_text().replace(f"\n{table}\n\n", "") == PAGE
    assert "| 50.0 ms  | 5.00 ms (**10x**) |" in page.read_text()
