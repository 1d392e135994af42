"""Create the catalog."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "dishes",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        Column("id", LargeBinary, nullable=False),
        Column("source_hash", BigInteger, nullable=False),
        Column("values_id", BigInteger, nullable=False),
        Column("search_terms", Text, nullable=False),
        Column("record_digest", Text, nullable=False),
        Column("updated_at", BigInteger),
        Column("received", BigInteger, nullable=False),
        Column("log_partition", Integer, nullable=False),
        Column("log_offset", BigInteger, nullable=False),
        Column("fingerprint", BigInteger, nullable=False),
        Column("prediction_hash", BigInteger, nullable=False),
        Column("revision", Integer, nullable=False),
        Column("last_correction", Text, nullable=False),
        Column("change", LargeBinary, nullable=False),
        Column("record", LargeBinary, nullable=False),
        Column("prediction", LargeBinary),
    )
    op.create_index("dishes_by_id", "dishes", ["id"], unique=True)
    op.create_index("dishes_by_source", "dishes", ["source_hash", "number"])
    op.create_index("dishes_by_values", "dishes", ["values_id", "number", "source_hash"])
    op.create_table(
        "value_sets",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("members", Text, nullable=False),
    )
    op.create_table(
        "history",
        Column("number", BigInteger, primary_key=True),
        Column("revision", Integer, primary_key=True),
        Column("values_id", BigInteger, nullable=False),
        Column("record_digest", Text, nullable=False),
        Column("change", LargeBinary, nullable=False),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_table(
        "photos", Column("id", LargeBinary, primary_key=True), Column("result", LargeBinary, nullable=False)
    )
    op.create_table(
        "pending",
        Column("id", LargeBinary, primary_key=True),
        Column("published", BigInteger, nullable=False),
        Column("due", BigInteger, nullable=False),
    )
    op.create_index("pending_by_due", "pending", ["due"])
    op.create_table(
        "state", Column("name", Text, primary_key=True), Column("value", LargeBinary, nullable=False)
    )
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE dish_names "
            "USING fts5(terms, tokenize=ascii, detail=none, columnsize=0, prefix='1 2')"
        )
    else:
        op.execute(
            "CREATE INDEX dishes_by_name ON dishes "
            "USING gin (array_to_tsvector(string_to_array(search_terms, ' ')))"
        )
