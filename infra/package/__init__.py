"""Makes Telewarp's packages from the installation that `make programs` leaves in target/dist.

All three hold one tree of files (`tree`), and differ in their wrapping: `archive`, `deb`, `wheel`.
Nothing here needs root or more than Python's own library, and the same tree gives the same bytes.
"""
