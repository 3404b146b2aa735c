mod budgets;
mod cases;
mod console;
mod fuzz;
mod host;
mod reference;
