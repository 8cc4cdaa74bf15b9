"""`outboxd doctor`, with a real OAuth issuer."""

import json

import pytest

pytestmark = pytest.mark.needs("node", "npm")


def test_doctor_checks_both_issuers_and_the_consoles_secret(night, issuer, monkeypatch):
    settings = issuer.sso_settings("https://console.example.com")

    def findings(code, **changes):
        monkeypatch.setenv("OUTBOXD_OAUTH", json.dumps(issuer.settings()))
        monkeypatch.setenv("OUTBOXD_SSO", json.dumps(settings | changes))
        found = {one["check"]: one for one in night.json("doctor", code=code)}
        return [f"{found[check]['level']}: {found[check]['text']}" for check in ("oauth", "sso")]

    assert [finding[:3] for finding in findings(0)] == ["ok:", "ok:"]
    assert findings(1, client_secret="wrong")[1] == "error: The issuer refuses the console's client."
    assert "HTTP 404" in findings(1, issuer=f"{issuer.url}/realms/none")[1]
    issuer.control(fault="down")
    assert all("cannot be reached" in finding for finding in findings(1))
