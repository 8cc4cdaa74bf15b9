import pytest

from outboxd.errors import InvalidJson, TooLarge
from outboxd.mail.strict_json import parse_json


@pytest.mark.parametrize(
    "body",
    ['{"a":"🎉"}'.encode(), '\ufeff{"a":"🎉"}'.encode(), rb'{"a":"\ud83c\udf89"}', '\r\n{ "a" : "🎉" }\r\n'.encode()],
)
def test_json_reads_the_same_however_it_was_saved(body):
    assert parse_json(body) == {"a": "🎉"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "it is empty"),
        (b'{"text":"SECRET","text":"b"}', "duplicate key text at line 1"),
        (b'{"SECRET@example.com":1,"SECRET@example.com":2}', "duplicate key * at line 1"),
        (b'{"a":NaN}', "finite number"),
        (b'{"a":-Infinity}', "invalid number"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b"1" * 100_000, "number out of range", id="long number"),
        (b'{"text":"SECRET caf\xe9"}', "must be UTF-8, and byte 20 is not"),
        ('{"text":"SECRET"}'.encode("utf-16"), "must be UTF-8"),
        (b'{"text":"SECRET",\n}', "trailing comma at line 2 column 1"),
        (b'{"text":"SECRET', "EOF while parsing"),
        (rb'{"subject":"SECRET \ud83c"}', "subject holds a lone surrogate"),
        (rb'{"to":["a","\udf89SECRET"]}', "to[1] holds a lone surrogate"),
        (rb'{"attachments":[{"filename":"\ud83c\u0041"}]}', "attachments[0].filename holds a lone surrogate"),
        (rb'{"metadata":{"a":"b","SECRET\ud83c":"c"}}', "metadata holds a lone surrogate"),
        (rb'{"text":"\ud83c", SECRET', "a string holds a lone surrogate, which is half of a character, at line 1"),
        pytest.param(rb'["\ud83c",' + b"[" * 100_000, "a string holds a lone surrogate", id="surrogate, then deep"),
    ],
)
def test_bad_json_is_refused_with_its_cause_and_without_its_content(body, cause):
    with pytest.raises(InvalidJson) as refusal:
        parse_json(body)
    assert cause in str(refusal.value)
    assert b"SECRET" not in str(refusal.value).encode()
    assert refusal.value.__context__ is None


@pytest.mark.parametrize("value", [b"{}", b"[]", b"0", b'"\\\\"', b'"\\""', b'{"a":[1]}'])
def test_too_many_values_are_refused_before_they_are_built(value):
    with pytest.raises(TooLarge, match="500,000 JSON values"):
        parse_json(b"[" + b",".join([value] * 500_001) + b"]")


def test_commas_and_brackets_inside_a_string_are_not_values():
    assert parse_json(b'["' + b'\\",[{' * 500_001 + b'"]') == ['",[{' * 500_001]
