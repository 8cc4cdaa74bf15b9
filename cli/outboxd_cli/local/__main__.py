"""Downloads the local servers' programs ahead of their first use."""

import sys

from outboxd_cli.local.errors import LocalStackError
from outboxd_cli.local.packages import service_programs

try:
    service_programs()
except LocalStackError as error:
    sys.exit(str(error))
