"""How a check that fails in mid-run shows its two values, for the interpreter and for generated
code alike."""

INDEX_DETAIL = "the index is {}, and the axis has size {}"
RELATION_DETAILS = {
    "equals": "{} is not {}",
    "at_least": "{} is less than {}",
    "broadcasts_with": "{} does not broadcast with {}",
}
