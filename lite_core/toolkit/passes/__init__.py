"""The rewrites behind `toolkit.pipeline`. They are private."""
