"""The admin API against its own OpenAPI document."""

import re

import jsonschema_rs

from outboxd_api.admin.app import ROUTERS


def test_the_document_is_valid_and_describes_every_route(night, as_admin):
    import schemathesis  # Here, so that only the process that runs this test pays for it.

    document = as_admin.get("/openapi.json").json()
    schemathesis.openapi.from_dict(document).validate()

    routes = [route for router in ROUTERS for route in router.routes if route.path.startswith("/v1/")]
    operations = {(path, method): one for path, item in document["paths"].items() for method, one in item.items()}
    assert operations.keys() == {(route.path_format, method.lower()) for route in routes for method in route.methods}
    assert all("4XX" in one["responses"] for one in operations.values()), "A route does not use ApiRouter."
    assert len({one["operationId"] for one in operations.values()}) == len(operations)
    assert set(re.findall(r"#/components/schemas/([\w.]+)", str(document))) <= document["components"]["schemas"].keys()


def test_answers_match_the_document(night, as_admin):
    [message_id], _ = night.failed(), night.held()
    night.heartbeat()
    night.act(ids=[message_id])
    document = as_admin.get("/openapi.json").json()
    values, checked = {"name": "acme", "account": "acme", "reference": message_id, "run_id": 1}, 0

    for path, item in document["paths"].items():
        if "get" in item and set(re.findall(r"{(\w+)}", path)) <= values.keys():
            answer = as_admin.get(path.format(**values))
            responses = item["get"]["responses"]
            content = responses["200" if answer.status_code == 200 else "4XX"]["content"]
            schema = content[answer.headers["content-type"]]["schema"]
            jsonschema_rs.validate(schema | {"components": document["components"]}, answer.json())
            checked += answer.status_code == 200

    assert checked >= 10
