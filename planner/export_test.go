package planner

// ValidateLifetimes is the half of ValidateTasks that ignores the order of tasks.
var ValidateLifetimes = Stacking.validate
