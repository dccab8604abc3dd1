-- tables
CREATE MACRO split_index(text, separator, index) AS split_part(text, separator, index + 1);
CREATE MACRO date_format(time, pattern) AS strftime(time, if(pattern = 'HH:mm', '%H:%M', '%Y-%m-%d'));
CREATE MACRO get_window_end(time, step) AS epoch_ms((epoch_ms(time) // step + 1) * step);

-- q5
SELECT get_window_end(event_time, 2000) + to_seconds(offset_seconds) AS window_end, auction, COUNT(*) AS bid_count
FROM bids, range(0, 10, 2) AS offsets(offset_seconds) GROUP BY window_end, auction
QUALIFY ROW_NUMBER() OVER (PARTITION BY window_end ORDER BY bid_count DESC, auction) = 1

-- q7
SELECT get_window_end(event_time, 10000) AS window_end, auction, bidder, price, `dateTime`, extra FROM bids
QUALIFY ROW_NUMBER() OVER (PARTITION BY window_end ORDER BY price DESC) = 1

-- q8
SELECT id, name, get_window_end(event_time, 10000) AS window_end FROM persons
WHERE (id, window_end) IN (SELECT (seller, get_window_end(event_time, 10000)) FROM auctions)

-- q11
SELECT bidder, COUNT(*) AS bid_count, MIN(event_time) AS window_start, MAX(event_time) + to_seconds(10) AS window_end
FROM (
    SELECT *, SUM(is_first) OVER (PARTITION BY bidder ORDER BY event_time) AS session FROM (
        SELECT *, if(`dateTime` - LAG(`dateTime`) OVER (PARTITION BY bidder ORDER BY event_time) <= 10000, 0, 1) AS is_first
        FROM bids))
GROUP BY bidder, session

-- q12
SELECT bidder, COUNT(*) AS bid_count FROM bids GROUP BY bidder

-- q13
SELECT auction, bidder, price, b.`dateTime`, label FROM bids b
ASOF JOIN labels l ON auction % 10000 = id AND b.event_time >= l.event_time
