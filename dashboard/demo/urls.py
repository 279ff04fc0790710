from django.urls import path

from dashboard.demo.views import sign_in

urlpatterns = [path("sign-in/", sign_in, name="demo-sign-in")]
