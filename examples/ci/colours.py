RED = "red"
GREEN = "green"
