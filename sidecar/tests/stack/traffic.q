/ A row's size is its number, and the rest follows from that. Feed f numbers its rows from f*1000000000.
/ Each batch of four is a second after the last and reaches both shards. New symbols keep appearing.
batchOf:{(x mod 1000000000) div 4};
quoteRows:{b:batchOf x;
  ([]time:2024.01.02D10+0D00:00:01*b;sym:`$"ZANM"[x mod 4],'string b mod 1+b div 40;price:"f"$(x*37) mod 101;size:x)};
/ One batch of trades in seven is an hour late, and one is dated 2100.
tradeRows:{b:batchOf x;update time:?[b=33;2100.01.01D00;time-0D01*6=b mod 7] from quoteRows x};
