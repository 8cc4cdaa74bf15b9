import secrets

from django.contrib.auth.models import User
from django.core.mail import send_mail
from django.core.management import BaseCommand, CommandError
from django.db import transaction

from outboxd_client.django import mail_options


class Command(BaseCommand):
    help = "Create a user and welcome them. Either both happen or neither does."

    def add_arguments(self, parser):
        parser.add_argument("address")
        parser.add_argument("--fail", action="store_true", help="Fail after send_mail, to show that no mail goes.")

    @transaction.atomic
    def handle(self, address, fail, **options):
        user = User.objects.create_user(address, email=address, password=secrets.token_urlsafe())
        with mail_options(key=f"welcome/{user.pk}", metadata={"user": str(user.pk)}):
            send_mail("Welcome", "Your account is ready.", None, [address])
        if fail:
            raise CommandError("Rolled back: there is no user, and no mail.")
