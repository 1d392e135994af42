"""The current schema. A change needs a migration in `migrations/versions`.

Users' text is stored as UTF-8 bytes, because a PostgreSQL text column rejects NUL characters.
"""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text

METADATA = MetaData()

# The columns are in the order of `rows.DishRow`, which documents them.
dishes = Table(
    "dishes",
    METADATA,
    # In SQLite, only an INTEGER primary key is the rowid.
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
    Index("dishes_by_id", "id", unique=True),
    Index("dishes_by_source", "source_hash", "number"),
    Index("dishes_by_values", "values_id", "number", "source_hash"),
)

# Each distinct combination of non-null values. A label filter scans this small table, then one index.
value_sets = Table(
    "value_sets",
    METADATA,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("members", Text, nullable=False),
)

# See `name_index`.
name_postings = Table(
    "name_postings",
    METADATA,
    Column("bucket", Integer, primary_key=True),
    Column("segment", Integer, primary_key=True),
    Column("postings", LargeBinary, nullable=False),
    Index("name_postings_by_segment", "segment"),
)
name_changes = Table(
    "name_changes", METADATA, Column("number", BigInteger, primary_key=True, autoincrement=False)
)

# Superseded revisions only, so a dish that never changes has no row here.
history = Table(
    "history",
    METADATA,
    Column("number", BigInteger, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("values_id", BigInteger, nullable=False),
    Column("record_digest", Text, nullable=False),
    Column("change", LargeBinary, nullable=False),
    Column("record", LargeBinary, nullable=False),
)

photos = Table(
    "photos",
    METADATA,
    Column("id", LargeBinary, primary_key=True),
    Column("result", LargeBinary, nullable=False),
)

# Dishes to reconcile, each with the fingerprint of its last prediction on the topic.
pending = Table(
    "pending",
    METADATA,
    Column("id", LargeBinary, primary_key=True),
    Column("published", BigInteger, nullable=False),
    Column("due", BigInteger, nullable=False),
    Index("pending_by_due", "due"),
)

# The worker's input offsets, the position of its refresh and the extent of the name index, as JSON.
state = Table(
    "state",
    METADATA,
    Column("name", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)
