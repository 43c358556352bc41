"""The one home of the rules: which labels a row sees, who gets final values, noise and codes.

Callers come in through `Encoder`: labels in, and features or a version's tables out.
"""
