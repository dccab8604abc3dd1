-- tables
CREATE TABLE persons (id BIGINT, name STRING, emailAddress STRING, creditCard STRING, city STRING, state STRING,
    `dateTime` BIGINT, extra STRING, ${EVENT_TIME}) ${SOURCE}/persons');
CREATE TABLE auctions (id BIGINT, itemName STRING, description STRING, initialBid BIGINT, reserve BIGINT,
    `dateTime` BIGINT, expires BIGINT, seller BIGINT, category BIGINT, extra STRING, ${EVENT_TIME}) ${SOURCE}/auctions');
CREATE TABLE bids (auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, `dateTime` BIGINT,
    extra STRING, ${EVENT_TIME}) ${SOURCE}/bids');
CREATE TABLE labels (id BIGINT, label STRING, `dateTime` BIGINT, ${EVENT_TIME}) ${SOURCE}/labels');

-- q0
SELECT auction, bidder, price, `dateTime`, extra FROM bids

-- q1
SELECT auction, bidder, 0.908E0 * price AS price, `dateTime`, extra FROM bids

-- q2
SELECT auction, price FROM bids WHERE MOD(auction, 123) = 0

-- q3
SELECT name, city, state, a.id FROM auctions a JOIN persons p ON seller = p.id
WHERE category = 10 AND state IN ('OR', 'ID', 'CA')

-- q4
SELECT category, AVG(CAST(price AS DOUBLE)) AS average FROM (
    SELECT category, MAX(price) AS price FROM auctions a JOIN bids b ON id = auction
    WHERE b.`dateTime` BETWEEN a.`dateTime` AND expires GROUP BY id, category)
GROUP BY category

-- q5
SELECT window_end, auction, bid_count FROM (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY bid_count DESC, auction) AS row_rank
    FROM (
        SELECT window_start, window_end, auction, COUNT(*) AS bid_count
        FROM TABLE(HOP(TABLE bids, DESCRIPTOR(event_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
        GROUP BY window_start, window_end, auction))
WHERE row_rank <= 1

-- q6
SELECT seller, AVG(CAST(price AS DOUBLE)) AS average FROM (
    SELECT seller, price, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY id DESC) AS row_rank FROM (
        SELECT seller, id, MAX(price) AS price FROM auctions a JOIN bids b ON id = auction
        WHERE b.`dateTime` BETWEEN a.`dateTime` AND expires GROUP BY seller, id))
WHERE row_rank <= 10 GROUP BY seller

-- q7
SELECT window_end, auction, bidder, price, `dateTime`, extra FROM (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY price DESC) AS row_rank
    FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(event_time), INTERVAL '10' SECOND)))
WHERE row_rank <= 1

-- q8
SELECT id, name, p.window_end FROM TABLE(TUMBLE(TABLE persons, DESCRIPTOR(event_time), INTERVAL '10' SECOND)) p
JOIN (
    SELECT seller, window_start, window_end
    FROM TABLE(TUMBLE(TABLE auctions, DESCRIPTOR(event_time), INTERVAL '10' SECOND))
    GROUP BY seller, window_start, window_end) a
ON id = seller AND p.window_start = a.window_start AND p.window_end = a.window_end

-- q9
SELECT id, itemName, description, initialBid, reserve, `dateTime`, expires, seller, category, extra,
    bidder, price, bid_time, bid_extra FROM (
    SELECT a.id, itemName, description, initialBid, reserve, a.`dateTime`, expires, seller, category, a.extra,
        bidder, price, b.`dateTime` AS bid_time, b.extra AS bid_extra,
        ROW_NUMBER() OVER (PARTITION BY id ORDER BY price DESC) AS row_rank
    FROM auctions a JOIN bids b ON id = auction WHERE b.`dateTime` BETWEEN a.`dateTime` AND expires)
WHERE row_rank <= 1

-- q11
SELECT bidder, COUNT(*) AS bid_count, SESSION_START(event_time, INTERVAL '10' SECOND) AS window_start,
    SESSION_END(event_time, INTERVAL '10' SECOND) AS window_end
FROM bids GROUP BY bidder, SESSION(event_time, INTERVAL '10' SECOND)

-- q12
WITH timed_bids AS (SELECT bidder, PROCTIME() AS processing_time FROM bids)
SELECT bidder, COUNT(*) AS bid_count, window_start, window_end
FROM TABLE(TUMBLE(TABLE timed_bids, DESCRIPTOR(processing_time), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end

-- q13
WITH versions AS (
    SELECT id, label, event_time FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY event_time DESC) AS row_rank FROM labels)
    WHERE row_rank = 1)
SELECT auction, bidder, price, b.`dateTime`, label FROM bids b
JOIN versions FOR SYSTEM_TIME AS OF b.event_time ON MOD(auction, 10000) = id

-- q14
SELECT auction, bidder, 0.908E0 * price AS price, `dateTime`, extra,
    CASE WHEN HOUR(event_time) BETWEEN 8 AND 18 THEN 'day'
        WHEN HOUR(event_time) BETWEEN 7 AND 19 THEN 'other' ELSE 'night' END AS time_of_day,
    CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS c_count
FROM bids WHERE 0.908E0 * price > 1000000 AND 0.908E0 * price < 50000000

-- q15
SELECT `day`, ${RANKED_COUNTS}, ${RANKED_DISTINCT_COUNTS}
FROM (SELECT *, DATE_FORMAT(event_time, 'yyyy-MM-dd') AS `day` FROM bids) GROUP BY `day`

-- q16
SELECT channel, `day`, MAX(DATE_FORMAT(event_time, 'HH:mm')) AS `minute`, ${RANKED_COUNTS}, ${RANKED_DISTINCT_COUNTS}
FROM (SELECT *, DATE_FORMAT(event_time, 'yyyy-MM-dd') AS `day` FROM bids) GROUP BY channel, `day`

-- q17
SELECT auction, `day`, ${RANKED_COUNTS}, MIN(price) AS min_price, MAX(price) AS max_price,
    AVG(CAST(price AS DOUBLE)) AS average, SUM(price) AS total
FROM (SELECT *, DATE_FORMAT(event_time, 'yyyy-MM-dd') AS `day` FROM bids) GROUP BY auction, `day`

-- q18
SELECT auction, bidder, price, channel, url, `dateTime`, extra FROM (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY event_time DESC) AS row_rank FROM bids)
WHERE row_rank <= 1

-- q19
SELECT auction, bidder, price, channel, url, `dateTime`, extra FROM (
    SELECT auction, bidder, price, channel, url, `dateTime`, extra,
        ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS row_rank FROM bids)
WHERE row_rank <= 10

-- q20
SELECT auction, bidder, price, channel, url, b.`dateTime` AS bid_time, b.extra AS bid_extra,
    itemName, description, initialBid, reserve, a.`dateTime`, expires, seller, category, a.extra
FROM bids b JOIN auctions a ON auction = id WHERE category = 10

-- q21
SELECT * FROM (
    SELECT auction, bidder, price, channel,
        CASE LOWER(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
            ELSE NULLIF(REGEXP_EXTRACT(url, '(?:&|^)channel_id=([^&]*)', 1), '') END AS channel_id
    FROM bids)
WHERE channel_id IS NOT NULL

-- q22
SELECT auction, bidder, price, channel,
    SPLIT_INDEX(url, '/', 3) AS dir1, SPLIT_INDEX(url, '/', 4) AS dir2, SPLIT_INDEX(url, '/', 5) AS dir3 FROM bids
