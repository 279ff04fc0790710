from django.urls import path

from dashboard.views.access import account, grants, groups, users

urlpatterns = [
    path("account/", account.account_page, name="account"),
    path("account/tokens/<int:id>/revoke/", account.revoke_token, name="token-revoke"),
    path("access/", grants.grant_list, name="grants"),
    path("access/grants/<int:id>/remove/", grants.remove, name="grant-remove"),
    path("access/users/", users.user_list, name="users"),
    path("access/users/<int:id>/", users.user_page, name="user"),
    path("access/tokens/<int:id>/revoke/", users.revoke_token, name="user-token-revoke"),
    path("access/groups/", groups.group_list, name="groups"),
    path("access/groups/<int:id>/", groups.group_page, name="group"),
    path("access/changes/", grants.change_list, name="access-changes"),
]
