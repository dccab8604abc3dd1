# Keeps the table `orders` of one PostgreSQL server equal to that of another, exactly once.
# The source needs `wal_level = logical`, and both need this table:
#
#   CREATE TABLE orders (id bigint PRIMARY KEY, customer text, total numeric);
#
# With `gale run`, set SOURCE_URL and MIRROR_URL in the environment. When you are done, drop the slot
# and the publication `orders_mirror` on the source.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: postgres-mirror
spec:
  workers:
    env:
      - name: SOURCE_URL
        valueFrom: {secretKeyRef: {name: postgres, key: source-url}}
      - name: MIRROR_URL
        valueFrom: {secretKeyRef: {name: postgres, key: mirror-url}}
  spouts:
    orders:
      postgres:
        url: $(SOURCE_URL)
        slot: orders_mirror
        tables:
          - {name: orders, fields: [id, customer, total], key: [id]}
  bolts:
    copy:
      inputs: [{from: orders}]
      postgres: {url: $(MIRROR_URL), table: orders, key: [id]}
