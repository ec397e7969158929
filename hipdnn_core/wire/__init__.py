"""hipDNN's wire format. The files in `schemas/` state the layouts, and the codecs are driven by them.

Both forms pass through records: dicts keyed by a table's field names, with enums as member names and a union `u` as
the keys `u_type` and `u`.
"""
