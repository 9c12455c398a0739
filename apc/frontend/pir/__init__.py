"""Paddle 3's JSON format: its reader and its mappers."""
