"""The API against its own OpenAPI document."""

import subprocess
import sys

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
]


def test_schemathesis_finds_no_crash_and_no_answer_that_the_document_lacks(site, tmp_path):
    site.start_worker()
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{site.api.url}/openapi.json", "--seed", "1"]
    command += ["--header", f"Authorization: Bearer {site.key}", "--checks", ",".join(CHECKS)]
    command += ["--max-examples", "10", "--generation-database", "none", "--phases", "examples,fuzzing"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    assert site.count("messages") > 0
