"""The catalog: each dish's current record, answers, photo result and history, in one SQL schema."""
