/ The rows that the cases query, in order of arrival. 2024.01.02 is closed and 2024.01.03 is open.
/ The stack's three shards hold AAL and AAPL; MSFT; and TSLA. `span` is `trade` with a timespan for its time.
tradeOn:{[day;time;sym;price;size;ex] ([]time:day+time;sym;price;size;ex)}
quoteOn:{[day;time;sym;bid;ask;bsize;ex] ([]time:day+time;sym;bid;ask;bsize;ex)}

.closed.trade:tradeOn[2024.01.02;09:30:00 09:31:00 09:32:00;`MSFT`AAPL`MSFT;400 180 402f;100 200 300i;`N`Q`Q]
.closed.quote:quoteOn[2024.01.02;09:29:00 09:30:30;`MSFT`AAPL;399 179f;401 181f;10 20;`P`P]

.open.trade:tradeOn[2024.01.03] . flip (
  (09:29:15;`AAPL;190f; 100i;`N);
  (09:30:00;`MSFT;410f;2000i;`Q);
  (09:31:30;`AAPL;192f; 300i;`Q);
  (09:33:00;`TSLA;  0n;  50i;`N);
  (09:36:00;`AAPL;191f; 300i;`N);
  (09:35:00;`AAL ; 14f;  0Ni;`Q);
  (16:00:30;`MSFT;412f; 500i;`N);
  (16:01:00;`TSLA;250f; 150i;`Q))
.open.quote:quoteOn[2024.01.03] . flip (
  (09:29:00;`AAPL;  0n;191f;  0N;`P);
  (09:30:00;`MSFT;409f;411f;2000;`P);
  (09:30:00;`MSFT;408f;410f; 500;`Z);
  (09:31:29;`AAPL;191f;193f; 100;`P);
  (09:31:31;`AAPL;  0n;194f;1500;`Z);
  (09:34:00;`TSLA;249f;251f; 300;`P))
.open.span:update time:`timespan$time from .open.trade
.open.note:([]time:2024.01.03D10 2024.01.03D11;sym:`TSLA`AAPL;text:("halt 5%";"resume"))
