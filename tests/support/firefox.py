"""Debian's Firefox, driven by WebDriver, with everything turned off that would reach beyond loopback."""

import os
from contextlib import contextmanager

from selenium import webdriver

from harness.tools import free_port, require

_PREFERENCES = {
    "network.dns.disabled": True,  # Only 127.0.0.1 and localhost are left.
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "toolkit.telemetry.enabled": False,
}


@contextmanager
def open_firefox(monkeypatch):
    monkeypatch.setenv("SE_OFFLINE", "true")  # Selenium would otherwise download a driver that it cannot find.
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    options = webdriver.FirefoxOptions()
    options.binary_location = require("firefox-esr")
    options.add_argument("-headless")
    for name, value in _PREFERENCES.items():
        options.set_preference(name, value)
    environment = os.environ | {"MOZ_CRASHREPORTER_DISABLE": "1"}
    service = webdriver.FirefoxService(require("geckodriver"), port=free_port(), env=environment)
    with webdriver.Firefox(options, service) as firefox:
        yield firefox
