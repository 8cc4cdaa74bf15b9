"""Replay, cancel or resolve many messages: preview first, then confirm, then execute."""
