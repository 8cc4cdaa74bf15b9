"""Managing OAuth clients from the command line and the admin API."""

PATH = "/v1/accounts/acme/oauth-clients"


def actions(night):
    found = night.sql("SELECT action FROM audit WHERE starts_with(action, 'oauth_client.') ORDER BY id")
    return [entry["action"].partition(".")[2] for entry in found]


def test_a_put_can_be_repeated_and_does_not_undo_a_disable(night, as_admin):
    shop = f"{PATH}/https%3A%2F%2Fshop.example.com%2Fclient"
    first, again = as_admin.put(shop), as_admin.put(shop, json={"client": "oauth:https://shop.example.com/client"})
    assert (first.status_code, again.status_code, again.json()) == (201, 200, first.json())

    assert as_admin.put(shop, json={"enabled": False}).json()["enabled"] is False
    for wanted in ({"send_only": True}, {"client": "default", "subject": "shop@clients"}):
        assert as_admin.put(shop, json=wanted).json().items() >= (wanted | {"enabled": False}).items()
    assert as_admin.get(PATH).json() == [as_admin.get(shop).json()]
    assert [as_admin.request(method, shop).status_code for method in ("DELETE", "DELETE", "GET")] == [204, 204, 404]
    assert actions(night) == ["create", "disable", "update", "update", "remove"]


def test_a_client_belongs_to_one_account_and_only_an_admin_changes_it(night, as_admin):
    night.add_account("other")
    as_admin.put(f"{PATH}/shop")
    elsewhere = "/v1/accounts/other/oauth-clients/shop"
    assert [as_admin.request(method, elsewhere).status_code for method in ("PUT", "GET", "DELETE")] == [409, 404, 404]
    for bad in ({"client": "a:b"}, {"client": ""}, {"subject": "\0"}, {"enable": True}):
        assert as_admin.put(f"{PATH}/shop", json=bad).status_code == 422

    operator = {"Authorization": f"Bearer {night.operator()}"}
    limited = {"Authorization": f"Bearer {night.operator('bob', 'viewer', ['other'])}"}
    assert [as_admin.request(verb, f"{PATH}/shop", headers=operator).status_code for verb in ("PUT", "DELETE")] == [
        403
    ] * 2
    assert [as_admin.get(path, headers=limited).status_code for path in (PATH, f"{PATH}/shop")] == [404, 404]
    assert actions(night) == ["create"]


def test_the_commands_manage_a_client_which_is_never_listed_as_a_key(night):
    night.command("oauth-clients", "add", "acme", "shop", "--send-only")
    night.command("oauth-clients", "add", "acme", "shop", code=1)
    night.command("oauth-clients", "disable", "acme", "shop")
    [client] = night.json("oauth-clients", "list")
    assert (client["client_id"], client["send_only"], client["enabled"]) == ("shop", True, False)
    assert "oauth:shop" in night.command("oauth-clients", "list", "acme").out
    assert "acne" in night.command("oauth-clients", "list", "acne", code=1).err
    assert [key["id"] for key in night.json("keys", "list")] == [night.key_id]
    for command in ("enable", "enable", "remove"):
        night.command("oauth-clients", command, "acme", "shop")
    assert actions(night) == ["create", "disable", "enable", "remove"]
