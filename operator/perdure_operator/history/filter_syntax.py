"""The grammar of list filters. Whatever the text, parsing ends in a tree of bounded size or an error with a place."""

from functools import cache, lru_cache

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from perdure_operator.engine.errors import InvalidArgument

MAX_CHARACTERS = 64 * 1024
MAX_TOKENS = 4000
MAX_NESTING = 16

_GRAMMAR = r"""
    start: [any_of] [_GROUP _BY name]
    ?any_of: all_of (_OR all_of)*
    ?all_of: term (_AND term)*
    ?term: "(" any_of ")" | negated | test
    negated: NOT term
    test: name COMPARISON value                     -> compare
        | name [NOT] IN "(" value ("," value)* ")"  -> within
        | name [NOT] BETWEEN value _AND value       -> between
        | name [NOT] STARTS_WITH value              -> starts_with
        | name _IS [NOT] NULL                       -> is_null
    ?name: NAME | QUOTED_NAME
    ?value: STRING | NUMBER | TRUE | FALSE

    _AND: "and"i
    _OR: "or"i
    _IS: "is"i
    _GROUP: "group"i
    _BY: "by"i
    NOT: "not"i
    IN: "in"i
    BETWEEN: "between"i
    STARTS_WITH: "starts_with"i
    NULL: "null"i
    TRUE: "true"i
    FALSE: "false"i
    COMPARISON: /<=|>=|<>|!=|[=<>]/
    NAME: /[^\W\d][\w.]*/
    QUOTED_NAME: /`[^`]+`/
    STRING: /'(?:[^'\\]|\\.|'')*'/s | /"(?:[^"\\]|\\.|"")*"/s
    NUMBER: /[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
    %ignore /\s+/
"""

_SPOKEN = {
    "$END": "the end",
    "LPAR": "(",
    "RPAR": ")",
    "COMMA": "a comma",
    "COMPARISON": "a comparison such as =",
    **dict.fromkeys(("NAME", "QUOTED_NAME"), "a search attribute"),
    **dict.fromkeys(("STRING", "NUMBER", "TRUE", "FALSE"), "a value (text goes in quotes)"),
}
_UNSUPPORTED = {
    "LIKE": "LIKE is not supported; use STARTS_WITH",
    "ORDER": "ORDER BY is not supported; open runs come first, then the most recently closed",
    "LIMIT": "LIMIT is not supported; set the page size",
}


def bad_filter(position: int | None, problem: str) -> InvalidArgument:
    place = "at its end" if position is None else f"at character {position + 1}"
    return InvalidArgument(f"This is an invalid query, {place}: {problem}.")


def excerpt(token: Token) -> str:
    return token if len(token) <= 60 else f"{token[:60]}..."


@lru_cache(maxsize=16)  # A filter comes again with each page, and with each refresh of a view.
def parse(query: str) -> Tree[Token]:
    if len(query) > MAX_CHARACTERS:
        raise bad_filter(MAX_CHARACTERS, f"a filter may have {MAX_CHARACTERS} characters")
    parser = _parser().parse_interactive(query)
    try:
        for count, token in enumerate(parser.iter_parse()):
            if count >= MAX_TOKENS:
                raise bad_filter(token.start_pos, f"a filter may have {MAX_TOKENS} words, values and signs")
        tree: Tree[Token] = parser.feed_eof()  # type: ignore[no-untyped-call]
    except UnexpectedCharacters as error:
        problem = "this quote is never closed" if error.char in "'\"`" else f"{error.char!r} has no meaning here"
        raise bad_filter(error.pos_in_stream, problem) from None
    except UnexpectedToken as error:
        accepted: set[str] = parser.accepts()  # type: ignore[no-untyped-call]
        expected = ", or ".join(sorted({_SPOKEN.get(name, name.lstrip("_")) for name in accepted}))
        if error.token.type == "$END":
            raise bad_filter(None, f"expected {expected}") from None
        problem = _UNSUPPORTED.get(error.token.upper(), f"found {excerpt(error.token)}, but expected {expected}")
        raise bad_filter(error.token.start_pos, problem) from None
    return tree


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", propagate_positions=True)
