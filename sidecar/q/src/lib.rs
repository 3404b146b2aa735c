//! A parser and evaluator for the pure part of q.
