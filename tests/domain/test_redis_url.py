import pytest
import redis
import redis.asyncio

from outboxd.config.redis_url import OPTIONS
from outboxd.config.settings import load_settings
from outboxd.errors import BadSettings


def load(url):
    return load_settings(database_url="postgres://db", redis_url=url).redis_url


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("redis://:marker@cache/0?ssl=true", "redis:// has no option ssl"),
        ("redis://cache?ssl_cert_reqs=none", "redis:// has no option ssl_cert_reqs"),
        ("redis://cache?decode_responses=True", "no option decode_responses"),
        ("unix:///run/redis.sock?socket_keepalive=1", "unix:// has no option socket_keepalive"),
        ("rediss://cache?ssl_cert_reqs=CERT_NONE", "ssl_cert_reqs is bad: .*'none', 'optional' or 'required'"),
        ("rediss://cache?ssl_ca_certs=/marker.pem", "ssl_ca_certs is bad"),
        ("rediss://cache?ssl_include_verify_flags=marker", "ssl_include_verify_flags"),
        ("redis://cache?socket_timeout=marker", "socket_timeout is bad"),
        ("redis://cache?socket_timeout=nan", "socket_timeout is bad"),
        ("redis://cache?socket_connect_timeout=-1", "socket_connect_timeout is bad"),
        ("redis://cache?health_check_interval=1.0", "health_check_interval"),
        ("redis://cache?protocol=4", "protocol is bad"),
        ("redis://cache/marker", "a database's number"),
        ("redis://:12?marker=x@cache", "Percent-encode"),
        ("redis://:marker/x@cache", "Percent-encode"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause_and_no_value(url, problem):
    with pytest.raises(BadSettings, match=f"redis_url: .*{problem}") as raised:
        load(url)
    assert "marker" not in str(raised.value)


@pytest.mark.parametrize("start", ["redis://cache", "rediss://me:secret@[::1]:6380/2", "unix:///run/redis.sock"])
def test_both_clients_take_every_option_that_is_allowed(start):
    values = {"encoding": "utf-8", "protocol": "3", "ssl_cert_reqs": "none", "ssl_min_version": "771"}
    values |= dict.fromkeys(["ssl_ca_certs", "ssl_certfile", "ssl_keyfile"], __file__) | {"ssl_ca_path": "/"}
    values |= dict.fromkeys(["ssl_include_verify_flags", "ssl_exclude_verify_flags"], "VERIFY_X509_STRICT")
    query = "&".join(f"{name}={values.get(name, 1)}" for name in OPTIONS[start.partition(":")[0]].model_fields)
    for client in (redis.Redis, redis.asyncio.Redis):
        assert client.from_url(load(f"{start}?{query}")).connection_pool.make_connection().db == 1
