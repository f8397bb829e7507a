"""Format 2 of keys and sign-ins."""

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    pass
