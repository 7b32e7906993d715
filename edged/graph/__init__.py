"""The TFLite graph IR, its serialization and its optimization passes.

Only `pass_id`, `custom_ops` and `errors` can be imported without ai-edge-litert's schema.
"""
