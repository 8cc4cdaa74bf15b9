"""Django's password reset form, with the options that its mail needs."""

from typing import Any

from django.conf import settings
from django.contrib.auth import forms

from outboxd_client.django.options import mail_options


class PasswordResetForm(forms.PasswordResetForm):
    """Its mail goes ahead of other mail, is shown to no operator, and is never sent after its link has expired."""

    def save(self, *args: Any, **kwargs: Any) -> None:
        with mail_options(sensitive=True, priority="high", expires_in=settings.PASSWORD_RESET_TIMEOUT):
            super().save(*args, **kwargs)
