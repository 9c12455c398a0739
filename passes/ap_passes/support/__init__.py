"""What passes of several stages share."""
