"""Installs and runs edged on an emulated 64-bit Arm machine, under real systemd."""
