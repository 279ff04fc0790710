from django.contrib.auth.views import LogoutView
from django.urls import path

from dashboard.views.access import account, sign_in, sso, users

urlpatterns = [
    path("sign-in/", sign_in.SignInView.as_view(), name="sign-in"),
    path("sign-in/sso/", sso.redirect_to_provider, name="sso"),
    # allauth looks it up by this name.
    path("sign-in/sso/callback/", sso.callback, {"provider_id": "oidc"}, "openid_connect_callback"),
    path("sign-in/<int:user_id>/<slug:token>/", sign_in.sign_in_by_link, name="sign-in-link"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("account/", account.account_page, name="account"),
    path("account/awaited/", account.wait_for_access, name="awaited"),
    path("account/tokens/<int:id>/revoke/", account.revoke_token, name="token-revoke"),
    path("access/", users.grant_list, name="grants"),
    path("access/grants/<int:id>/remove/", users.remove_grant, name="grant-remove"),
    path("access/users/", users.user_list, name="users"),
    path("access/users/<int:id>/", users.user_page, name="user"),
    path("access/tokens/<int:id>/revoke/", users.revoke_token, name="user-token-revoke"),
    path("access/groups/", users.group_list, name="groups"),
    path("access/groups/<int:id>/", users.group_page, name="group"),
    path("access/changes/", users.change_list, name="access-changes"),
]
