"""Settings for trying the example on your own machine."""

import os

from psycopg.conninfo import conninfo_to_dict

EMAIL_BACKEND = "outboxd_client.django.EmailBackend"
DEFAULT_FROM_EMAIL = os.environ["MAIL_FROM"]  # outboxd's account must be allowed to send as this.
OUTBOXD_WEBHOOK_SECRET = os.environ.get("WEBHOOK_SECRET")

INSTALLED_APPS = [
    "outboxd_client.django",
    "shop",
    "django.contrib.admin",  # It has the pages for resetting a password.
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
]

# The rest is ordinary Django.
_database = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": _database.pop("dbname"), "OPTIONS": _database}
}
DEBUG = True
SECRET_KEY = "for-this-example-only"
ROOT_URLCONF = "shop.urls"
STATIC_URL = "static/"
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
