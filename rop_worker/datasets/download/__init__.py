"""Downloading the public sets from figshare."""
