"""The feast-encodings command: parse, call Encodings, print."""
