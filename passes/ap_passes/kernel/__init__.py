"""What schedules write kernels with, on any target."""
