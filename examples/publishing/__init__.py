"""An article is published once an outside service has transcoded its videos and an editor has approved it."""
