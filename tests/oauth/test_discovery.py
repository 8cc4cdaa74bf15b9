"""Issuers that differ from oidc-provider: in their metadata, certificates and kinds of key."""

import ssl

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey, OKPKey

from outboxd.auth.jwts import Jwt, import_keys
from outboxd.config.issuers import IssuerSettings
from outboxd.errors import IssuerUnavailable
from outboxd.net import discovery

RFC_8414 = "/.well-known/oauth-authorization-server/tenant"


@pytest.fixture
async def published(tmp_path):
    """Yields the settings of an issuer with a private authority, and its documents by path."""
    documents, authority, tls = {}, trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def answer(request):
        return web.json_response(documents.get(request.path), status=200 if request.path in documents else 404)

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    server = Server(app)
    await server.start_server(ssl=tls)
    yield IssuerSettings(issuer=str(server.make_url("/tenant")), ca_file=tmp_path / "ca.pem"), documents
    await server.close()


async def test_metadata_is_taken_only_from_a_trusted_host_that_names_itself_the_issuer(published):
    settings, documents = published
    documents[RFC_8414] = {"issuer": f"{settings.issuer}/", "jwks_uri": f"{settings.issuer}/keys"}
    assert (await discovery.discover(settings)).issuer == f"{settings.issuer}/"
    with pytest.raises(IssuerUnavailable, match="certificate is not trusted"):
        await discovery.discover(settings.model_copy(update={"ca_file": None}))

    for wrong, cause in (({"issuer": f"{settings.issuer}-2"}, "another name"), ({"jwks_uri": 7}, "wrong document")):
        documents[RFC_8414] |= wrong
        with pytest.raises(IssuerUnavailable, match=cause):
            await discovery.discover(settings)


def test_an_endpoint_on_another_machine_must_have_tls():
    with pytest.raises(IssuerUnavailable, match="must be an https"):
        discovery.checked_endpoint("key set", "http://id.example.com/keys")


def test_a_key_set_may_mix_kinds_of_key_and_need_not_name_them():
    signing = {"ES256": ECKey.generate_key("P-256"), "Ed25519": OKPKey.generate_key("Ed25519")}
    for_encryption = ECKey.generate_key("P-256")
    others = [{"kty": "new"}, {"kty": "RSA"}, {}, OctKey.generate_key().as_dict(private=True)]
    keys = import_keys([*others, for_encryption.as_dict(use="enc"), *(key.as_dict() for key in signing.values())])

    def signer(algorithm, key):
        return Jwt(jwt.encode({"alg": algorithm}, {}, key, [algorithm])).signer(keys)

    assert [signer(*pair) for pair in signing.items()] == list(keys)[1:]
    assert signer("ES256", for_encryption) is None
