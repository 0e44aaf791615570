SELECT YEAR(day) AS year, COUNT(DISTINCT id) AS people FROM visits GROUP BY 1
