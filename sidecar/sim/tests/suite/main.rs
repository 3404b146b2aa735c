mod changes;
mod interruptions;
mod promises;
mod repairs;
mod safeguards;

use tickstack_kdb::Date;

const FIRST: Date = Date(9000);
