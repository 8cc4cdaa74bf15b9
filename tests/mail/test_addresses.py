import string

import email_validator
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outboxd.mail.addresses import format_mailbox, parse_mailbox
from outboxd.mail.content import Mailbox


@pytest.mark.parametrize(
    ("text", "address", "name"),
    [
        ("ada@example.com", "ada@example.com", ""),
        (" \tAda+x@EXAMPLE.Com\u00a0", "Ada+x@example.com", ""),
        ("PostMaster@example.org", "PostMaster@example.org", ""),
        ("o'neil@mail.test", "o'neil@mail.test", ""),
        ("ops@corp.local", "ops@corp.local", ""),
        ("<ada@example.com>", "ada@example.com", ""),
        ("Ada L.< ada@example.com >", "ada@example.com", "Ada L."),
        ("Lovelace, Ada <ada@example.com>", "ada@example.com", "Lovelace, Ada"),
        (r'"Ada \"A\" <L@x.io>, \\" <ada@example.com>', "ada@example.com", 'Ada "A" <L@x.io>, \\'),
        ('Ada "Countess" King <ada@example.com>', "ada@example.com", 'Ada "Countess" King'),
        ("ada@example.com <ada@example.com>", "ada@example.com", "ada@example.com"),
        ("山田\u3000太郎 <taro@例え.jp>", "taro@xn--r8jz45g.jp", "山田\u3000太郎"),
        ("jörg@BÜCHER.example", "jörg@xn--bcher-kva.example", ""),
        ("a@straße.de", "a@xn--strae-oqa.de", ""),
        ('"a..b"@example.org', '"a..b"@example.org', ""),
        ("a..b.@example.org", '"a..b."@example.org', ""),
        ('"ada"@example.org', "ada@example.org", ""),
        (r'Ada <"a <b@c> \"d"@example.org>', r'"a <b@c> \"d"@example.org', "Ada"),
        ("a=?b@example.org.", "a=?b@example.org", ""),
        ("ada@example.com (Ada L.)", "ada@example.com", "Ada L."),
        ("root@localhost", "root@localhost", ""),
        ("a@my_host.example.org", "a@my_host.example.org", ""),
        ("a@[192.0.2.1]", "a@[192.0.2.1]", ""),
        ("a@[ipv6:2001:DB8::1]", "a@[IPv6:2001:db8::1]", ""),
    ],
)
def test_a_mailbox_is_read_as_people_write_it(text, address, name):
    assert parse_mailbox(text) == Mailbox(address, name)
    assert parse_mailbox(format_mailbox(Mailbox(address, name))) == Mailbox(address, name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "with an @"),
        ("secret", "with an @"),
        ("secret <>", "with an @"),
        ("secret@example.com, b@example.com", "as a list"),
        ("secret@example.com; Bob <b@example.com>", "as a list"),
        ('"A" <secret@example.com>, "B" <b@example.com>', "as a list"),
        ("@example.com", "before the @"),
        ("..@example.com", "before the @"),
        ("Ada secret@example.com", "before the @"),
        ('"secret"a"@example.com', "before the @"),
        ('""@example.com', "before the @"),
        ('"secret\ta"@example.com', "before the @"),
        ('"=?utf-8?q?secret?="@example.com', "before the @"),
        ('"secret"@example.com, "b"@example.com', "as a list"),
        ("secreté @example.com", "before the @"),
        ("Ada <é secret@example.com", "before the @"),
        ("secret\u200b@example.com", "before the @"),
        ("=?utf-8?q?secret?=@example.com", "before the @"),
        ("secret@", "after the @"),
        ("secret@example..com", "after the @"),
        ("a@secret-.com", "after the @"),
        ("secret@example.com>", "after the @"),
        ("secret@192.0.2.1", "after the @"),
        ("secret@[192.0.2]", "after the @"),
        ("secret\r\n <a@example.com>", "U+000D"),
        ("secret@example.com\n", "U+000A"),
        ("secret\u2028 <a@example.com>", "U+2028"),
        ("secret\ud83c <a@example.com>", "U+D83C"),
        ("a" * 243 + "@example.com", "254 bytes"),
        ("é" * 122 + "@example.com", "254 bytes"),
        ("n" * 257 + " <a@example.com>", "256 characters"),
        pytest.param("<" * 1_000_000, "1000 characters", id="huge"),
    ],
    ids=ascii,
)
def test_a_bad_mailbox_is_refused_without_being_repeated(text, cause):
    with pytest.raises(ValueError, match=cause.replace("+", r"\+")) as refusal:
        parse_mailbox(text)
    assert "secret" not in str(refusal.value)


@settings(max_examples=500)
@given(
    st.text("aZ9." + string.punctuation.replace("?", ""), max_size=6) | st.text("aZ9.?+", max_size=6),
    st.sampled_from(["example.com", "A-b.Test", "xn--bcher-kva.example"]) | st.text("aZ9.-_", max_size=6),
)
def test_whatever_email_validator_takes_is_read_the_same(local_part, domain):
    address = f"{local_part}@{domain}"
    try:
        expected = email_validator.validate_email(address, check_deliverability=False).ascii_email
    except email_validator.EmailNotValidError:
        return
    assert parse_mailbox(address).address == expected


@settings(max_examples=300)
@given(st.text(st.sampled_from('a "\\<>@,;.\t()é') | st.characters(categories=["L", "S"]), max_size=256))
def test_a_formatted_mailbox_reads_back(name):
    mailbox = Mailbox("ada@example.com", name.strip())
    assert parse_mailbox(format_mailbox(mailbox)) == mailbox
