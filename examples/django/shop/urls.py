from django.contrib import admin
from django.contrib.auth.views import PasswordResetView
from django.urls import include, path

from outboxd_client.django.forms import PasswordResetForm
from outboxd_client.django.views import webhook

urlpatterns = [
    path("accounts/password_reset/", PasswordResetView.as_view(form_class=PasswordResetForm)),
    path("accounts/", include("django.contrib.auth.urls")),
    path("admin/", admin.site.urls),
    path("hooks/mail", webhook),
]
