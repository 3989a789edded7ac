"""The custom resources. Their definitions, with the text for `kubectl explain`, are generated from these models."""
