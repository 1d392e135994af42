"""Replace each database's full-text index by postings. The catalog worker fills them."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "name_postings",
        Column("bucket", Integer, primary_key=True),
        Column("segment", Integer, primary_key=True),
        Column("postings", LargeBinary, nullable=False),
    )
    op.create_index("name_postings_by_segment", "name_postings", ["segment"])
    op.create_table("name_changes", Column("number", BigInteger, primary_key=True, autoincrement=False))
    if op.get_bind().dialect.name == "sqlite":
        op.execute("DROP TABLE dish_names")
    else:
        op.execute("DROP INDEX dishes_by_name")
        # Postings are mostly hashes, so compressing them would only cost time.
        op.execute("ALTER TABLE name_postings ALTER postings SET STORAGE EXTERNAL")
