"""Replicas that share a card."""


def test_replicas_on_threads(show):
    show("tests/gpu_replicas")
