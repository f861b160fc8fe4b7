"""Board profiles, and what a machine says about itself in sys/, proc/ and etc/."""
