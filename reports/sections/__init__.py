"""The sections of a model's report, as blocks of a document."""
