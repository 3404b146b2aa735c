mod cases;
mod console;
mod reference;
