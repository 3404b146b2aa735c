apiVersion: tickstack.io/v1alpha1
kind: TickStack
metadata:
  name: demo
spec:
  shards: 2
  # Soon enough to watch rows move from the rdbs to the idbs.
  writedown: {interval: 30s}
  tables:
    - name: trade
      columns:
        - {name: time, type: timestamp}
        - {name: sym, type: symbol}
        - {name: price, type: float}
        - {name: size, type: long}
        - {name: side, type: symbol}
        - {name: venue, type: symbol}
    - name: quote
      columns:
        - {name: time, type: timestamp}
        - {name: sym, type: symbol}
        - {name: bid, type: float}
        - {name: ask, type: float}
        - {name: bsize, type: long}
        - {name: asize, type: long}
